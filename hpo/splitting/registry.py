"""The splitters, by the value of [validation] scheme."""

from hpo.errors import HpoError
from hpo.splitting.base import Splitter
from hpo.splitting.buffered import BufferedSplitter
from hpo.splitting.forward import ForwardSplitter
from hpo.splitting.predefined import PredefinedSplitter
from hpo.splitting.shuffled import HoldoutSplitter, KFoldSplitter, LeaveOneOutSplitter

SPLITTERS: dict[str, type[Splitter]] = {
    splitter.name: splitter
    for splitter in (
        *(LeaveOneOutSplitter, HoldoutSplitter, KFoldSplitter),
        *(ForwardSplitter, BufferedSplitter, PredefinedSplitter),
    )
}


def get_splitter_class(scheme: str) -> type[Splitter]:
    if scheme not in SPLITTERS:
        raise HpoError(
            f"[validation] scheme cannot be {scheme!r}. Choose from {', '.join(SPLITTERS)}."
        )
    return SPLITTERS[scheme]
