"""Format what schema inference decided, and no key of [data] records, as comments."""

import json
import textwrap

from hpo.data.schema import Schema

_MAX_LISTED_NAMES = 100


def format_schema_comments(schema: Schema) -> str:
    """Return comment lines for the [data] section.

    The decimal separator is not set, because an inferred one lets a query file from another locale
    be recognized, and a declared one does not.
    """
    names_by_type: dict[str, list[str]] = {}
    for feature in schema.features:
        names_by_type.setdefault(feature.type, []).append(json.dumps(feature.name))
    sentences = []
    for type_name, names in names_by_type.items():
        omitted = " and others" if len(names) > _MAX_LISTED_NAMES else ""
        sentences.append(f"Read as {type_name}: {', '.join(names[:_MAX_LISTED_NAMES])}{omitted}")
    if schema.decimal_separator and not schema.is_decimal_declared:
        sentences.append(f'Read with the decimal separator "{schema.decimal_separator}"')
    return "".join(
        textwrap.fill(sentence, 100, initial_indent="# ", subsequent_indent="#   ") + "\n"
        for sentence in sentences
    )
