"""Find the date order of a query file, for a schema that sets `infers_date_order`."""

from hpo.config.data import DateOrder
from hpo.data.column_types.date import DateColumn
from hpo.data.data_file import DataFile
from hpo.data.parsing.dates import infer_date_orders, is_date
from hpo.data.schema import Schema


def detect_date_order(file: DataFile, schema: Schema) -> DateOrder | None:
    """Return the order of the first date in `file` that is valid in only one, such as 31/01/2024.

    Return None if there is no such date.
    """
    if not (columns := _find_year_last_columns(file, schema)):
        return None
    for _, row in file.iter_records():
        for column in columns:
            if column < len(row) and len(orders := _get_valid_orders(row[column])) == 1:
                return orders[0]
    return None


def _find_year_last_columns(file: DataFile, schema: Schema) -> list[int]:
    """Return the date columns whose first rows hold a date with the year last."""
    columns = {
        column
        for _, row in file.head_records
        for column, text in enumerate(row)
        if _get_valid_orders(text)
    }
    if schema.features:
        header = file.read_head(0)
        date_names = [
            feature.name for feature in schema.features if isinstance(feature, DateColumn)
        ]
        columns.intersection_update(map(header.find_column, date_names))
    return sorted(columns)


def _get_valid_orders(text: str) -> list[DateOrder]:
    text = text.strip()
    if not is_date(text):
        return []
    # The releases that stored no order knew no year-first order, and read 01.02.2024 day first.
    orders: list[DateOrder] = [
        order for order in infer_date_orders([text]) if order != "year-first"
    ]
    return orders[:1] if "." in text[:3] else orders
