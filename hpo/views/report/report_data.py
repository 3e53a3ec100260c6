"""Compute the contents of a study's report."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from joblib import cpu_count

from hpo.analysis.ablation import estimate_ablations
from hpo.analysis.description import Description, describe_data
from hpo.analysis.error_profile import ErrorProfile, compute_error_profile
from hpo.analysis.errors import ErrorAnalysis, analyze_errors
from hpo.analysis.kernel_profile import KernelProfile, compute_kernel_profile
from hpo.analysis.parameter_importance import compute_parameter_importances
from hpo.analysis.surface import ScoreSurface, compute_score_surface
from hpo.analysis.trial_table import TrialTable
from hpo.config.definition import Definition
from hpo.config.parameters import ModelParams, Value
from hpo.ensemble.threads import open_thread_pool
from hpo.errors import HpoError
from hpo.models.blas import limit_blas_threads
from hpo.models.cache import Cache, OverlayCache
from hpo.models.catalog import ModelCatalog
from hpo.models.objective import Objective
from hpo.neighbors.voting.ranking import Ranking
from hpo.samplers.search_space import SearchSpace
from hpo.scoring.bootstrap import Estimate
from hpo.scoring.custom import load_score
from hpo.splitting.split import Splits
from hpo.storage.cache import CacheDirectory
from hpo.storage.trials import Trial
from hpo.study.reader import StudyReader
from hpo.study.stack_standing import StackStanding, compute_stack_standing
from hpo.study.stacking import load_stack_comparison
from hpo.study.summary import BEST_TRIAL, Summary, load_ranking, summarize_study
from hpo.views.report.export_commands import build_export_commands


class Scale(NamedTuple):
    """A width as a multiple of the typical distance, such as `sigma_scale`."""

    name: str
    value: Value


@dataclass(frozen=True)
class ReportData:
    """A report is meant to be shared, so no field holds a checklist's location or observer."""

    study_name: str
    definition: Definition
    description: Description
    summary: Summary  # may have no estimates if there is a `scorer_error`
    scorer_error: str  # why a custom score is unavailable, or ""
    params: ModelParams  # of the best trial
    scales: dict[str, Scale]  # of the best trial, by the name of the width in `params`
    is_knn: bool  # whether the best trial's model uses neighbors
    stack: StackStanding | None
    trials: TrialTable
    importances: dict[str, float]  # of the parameters
    surface: ScoreSurface | None
    kernel: KernelProfile | None
    ablations: list[Estimate]  # the best trial, and then without each optional component
    errors: ErrorAnalysis  # on the audit queries, or on the validation queries if there is no audit
    error_profile: ErrorProfile | None  # on the same queries, against time or distance
    commands: dict[str, str]  # export commands by model name, the recommended model first
    project_directory: Path
    project_commands: dict[str, str]  # the same, with paths relative to `project_directory`
    uses_postgres: bool


def collect_report_data(study: StudyReader, *, requires_scorer: bool = True) -> ReportData:
    """Compute the report's contents without writing to the database.

    Unless `requires_scorer` is set, an unavailable custom score only omits what needs it.
    """
    scorer_error = _find_scorer_error(study.definition)
    if scorer_error and requires_scorer:
        raise scorer_error
    definition, catalog, splits = study.definition, study.data.catalog, study.data.splits
    summary = (
        _summarize_without_scorer(study) if scorer_error else summarize_study(study, keep=False)
    )
    trials = _read_summarized_trials(study, summary)
    table = TrialTable.from_trials(trials, definition, summary.trial)
    best_trial = trials[table.best_row]
    params = study.params(best_trial)
    is_knn = "k" in params.to_dict()
    comparison = load_stack_comparison(study)
    stack = compute_stack_standing(study, comparison, best_trial) if comparison else None
    include_stack = stack is not None and stack.wins and not stack.is_stale
    build_commands = partial(
        build_export_commands, study, best_trial.number, include_stack=include_stack
    )
    target_name = definition.target_name or (definition.data.target if definition.data else None)
    # The parts run concurrently, because each has steps that use only one core. The surface uses
    # all cores, so it starts last.
    with limit_blas_threads(), open_thread_pool(2) as executor:
        importances = executor.submit(compute_parameter_importances, table)
        description = executor.submit(
            describe_data,
            catalog,
            study.load_test_set(),
            target_name,
            include_distances=is_knn and not scorer_error,
        )
        ranking = load_ranking(study, summary)
        evaluation = executor.submit(
            _evaluate_model,
            catalog,
            splits,
            params,
            _open_cache(study),
            ranking,
            include_ablations=not scorer_error,
        )
        surface = None
        if not scorer_error:
            surface = executor.submit(
                compute_score_surface,
                catalog,
                splits.search,
                SearchSpace(definition),
                best_trial.params,
                importances.result(),
                _open_cache(study),
            ).result()
        kernel, ablations, errors, error_profile = evaluation.result()
        data_description, parameter_importances = description.result(), importances.result()
    return ReportData(
        study_name=study.name,
        definition=definition,
        description=data_description,
        summary=summary,
        scorer_error=str(scorer_error or ""),
        params=params,
        scales={
            width_name: Scale(name, best_trial.params[name])
            for name, width_name in catalog.spec.scales.items()
            if name in best_trial.params
        },
        is_knn=is_knn,
        stack=stack,
        trials=table,
        importances=parameter_importances,
        surface=surface,
        kernel=kernel,
        ablations=ablations,
        errors=errors,
        error_profile=error_profile,
        commands=build_commands(),
        project_directory=Path.cwd(),
        project_commands=build_commands(directory=Path.cwd()),
        uses_postgres=not study.stored.database.url.file,
    )


def _open_cache(study: StudyReader) -> Cache:
    """Return a new view of the study's cache, since one must not be shared between threads."""
    return study.data.scope_cache(CacheDirectory(study.cache))


def _evaluate_model(
    catalog: ModelCatalog,
    splits: Splits,
    params: ModelParams,
    study_cache: Cache,
    ranking: Ranking | None,
    *,
    include_ablations: bool,
) -> tuple[KernelProfile | None, list[Estimate], ErrorAnalysis, ErrorProfile | None]:
    objective = Objective(catalog, splits.evaluation_split, threads=cpu_count())
    return (
        compute_kernel_profile(catalog, splits.search, params),
        estimate_ablations(objective, params, BEST_TRIAL) if include_ablations else [],
        analyze_errors(
            objective, params, BEST_TRIAL, splits.audit_mask, OverlayCache(study_cache), ranking
        ),
        compute_error_profile(objective, params),
    )


def _find_scorer_error(definition: Definition) -> HpoError | None:
    """Return why the custom score cannot be loaded. Only an allowed module is imported."""
    if custom_score := definition.validation.custom_score:
        try:
            load_score(definition.score, custom_score)
        except HpoError as error:
            return error
    return None


def _summarize_without_scorer(study: StudyReader) -> Summary:
    """Return the summary that `hpo run` stored, or else one without estimates."""
    with suppress(HpoError):
        return summarize_study(study, keep=False)
    trial, splits = study.trial(), study.data.splits
    return Summary(
        study=study.name,
        trial=trial.number,
        score=study.definition.score,
        value=trial.value,
        params=study.params(trial).to_dict(),
        fallback_share=trial.attributes.get("fallback_share", 0.0),
        audited=splits.has_audit,
        queries=len(splits.evaluation_split.rows),
        estimates=[],
    )


def _read_summarized_trials(study: StudyReader, summary: Summary) -> list[Trial]:
    """Return the trials up to the first that beats `summary.trial`.

    Workers may have found a better trial since `summary` was computed.
    """
    sign = -1 if study.definition.maximize else 1
    trials = study.trials()
    better_numbers = (trial.number for trial in trials if sign * trial.value < sign * summary.value)
    end = next(better_numbers, float("inf"))
    return [trial for trial in trials if trial.number < end or trial.number == summary.trial]
