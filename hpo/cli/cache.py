from typing import Annotated

from typer import Option

from hpo.cli.options import CacheOption, JsonOption
from hpo.cli.printing import print_json, print_stdout, print_table

_OMITTED_COLUMNS = {"bytes", "task", "data", "version"}


def show_cache(
    clear: Annotated[
        bool, Option("--clear", help="Delete the cached files. They are rebuilt on demand.")
    ] = False,
    cache: CacheOption = None,
    json: JsonOption = False,
) -> None:
    """Show or clear the distance cache."""
    from hpo.storage.cache import CacheDirectory

    disk_cache = CacheDirectory(cache)
    if clear:
        disk_cache.clear()
    files = [
        {"file": file.path.name, "bytes": file.size, **file.key} for file in disk_cache.list_files()
    ]
    total_bytes = sum(file["bytes"] for file in files)
    directory, max_bytes = disk_cache.directory, disk_cache.max_bytes
    if json:
        print_json({"folder": directory, "bytes": total_bytes, "limit": max_bytes, "files": files})
        return
    print_stdout(
        f"{directory}: {len(files)} files, "
        f"{total_bytes / 1e6:,.1f} MB of at most {max_bytes / 1e9:g} GB."
    )
    if files:
        keys = dict.fromkeys(key for file in files for key in file)
        columns = [key for key in keys if key not in _OMITTED_COLUMNS]
        rows = [(*map(file.get, columns), f"{file['bytes'] / 1e6:,.1f}") for file in files]
        print_table([*columns, "MB"], rows)
