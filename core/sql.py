"""Statements that are built once, for what every node's call and every move does. Everything else uses the ORM.

The ORM takes several times longer to build a statement than the database takes to run it. Nothing here sends a signal.
"""

import functools
import uuid
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from django.db import connection, connections, models
from django.db.models.expressions import RawSQL
from django.db.models.fields.related_descriptors import ForwardManyToOneDescriptor

Row = TypeVar("Row", bound=models.Model)
MOST_INSERTED = 500  # rows in one statement
KEPT = 200  # statements, on each connection to PostgreSQL


def execute(statement: str, *values: Any) -> list[tuple[Any, ...]]:
    """Returns the rows, if there are any. Times go in and come out aware on either database."""
    db, has_rows = connections["default"], statement.startswith("SELECT") or " RETURNING " in statement
    if db.vendor == "postgresql":
        return _on_postgresql(db, statement, values, has_rows)
    with db.cursor() as cursor:
        cursor.execute(statement, [_for_sqlite(each) for each in values])
        return [tuple(map(_from_utc, row)) for row in cursor.fetchall()] if has_rows else []


def select(model: type[Row], where: str, *values: Any, lock: bool = False) -> list[Row]:
    """`lock` is as `select_for_update(no_key=True)`."""
    statement = f"SELECT {_columns(model, ())[0]} FROM {model._meta.db_table} WHERE {where}{_locking(lock)}"
    return _rows(model, (), statement, values)


def changed(model: type[Row], change: str, *values: Any) -> list[Row]:
    """`change` is what follows SET. Returns the rows as they are afterwards."""
    return _rows(model, (), f"UPDATE {model._meta.db_table} SET {change} RETURNING {_columns(model, ())[0]}", values)


def find(
    model: type[Row], *, order: str = "", limit: int | None = None, defer: tuple[str, ...] = (), **lookups: Any
) -> list[Row]:
    """As `filter(**lookups)`, with `exact`, `in`, `isnull`, `gt` and its kin. A related row is given by its id."""
    shape, values = _shape(lookups)
    statement, places = _compiled(model, shape, order, limit, defer)
    return _rows(model, defer, statement, [values[place] for place in places]) if statement else []


def exists(model: type[models.Model], **lookups: Any) -> bool:
    shape, values = _shape(lookups)
    statement, places = _compiled(model, shape, "", 1, None)
    return bool(statement and execute(statement, *(values[place] for place in places)))


def get(model: type[Row], pk: Any, *, lock: bool = False) -> Row:
    for row in select(model, f'"{model._meta.pk.column}" = %s', pk, lock=lock):
        return row
    raise model.DoesNotExist(f"No {model.__name__} has the id {pk}.")  # type: ignore[attr-defined]


def get_unless_locked(model: type[Row], pk: Any) -> Row | None:
    """Locks the row, unless another transaction has."""
    where = f'"{model._meta.pk.column}" = %s{_locking(True, " SKIP LOCKED")}'
    return next(iter(select(model, where, pk)), None)


def insert(row: Row) -> Row:
    ((row.pk,),) = _insert([row], f'RETURNING "{row._meta.pk.column}"')
    row._state.adding, row._state.db = False, "default"
    return row


def insert_missing(rows: Sequence[models.Model]) -> None:
    """As `bulk_create(rows, ignore_conflicts=True)`."""
    for start in range(0, len(rows), MOST_INSERTED):
        _insert(rows[start : start + MOST_INSERTED], "ON CONFLICT DO NOTHING")


def save(row: models.Model, *names: str) -> None:
    """As `row.save(update_fields=names)`."""
    update(type(row), [row.pk], **{name: row.serializable_value(name) for name in names})


def update(model: type[models.Model], pks: Sequence[Any], /, **changes: Any) -> None:
    start, fields = _update(model, tuple(changes))
    db = connections["default"]
    values = [field.get_db_prep_save(new, db) for field, new in zip(fields, changes.values(), strict=True)]
    execute(f"{start} IN {_marks(len(pks))}", *values, *pks)


def delete(model: type[models.Model], pks: Sequence[Any]) -> None:
    """For rows that no other row refers to."""
    if pks:
        execute(f'DELETE FROM {model._meta.db_table} WHERE "{model._meta.pk.column}" IN {_marks(len(pks))}', *pks)


def attach(rows: Sequence[models.Model], *names: str) -> None:
    """As `prefetch_related`, for foreign keys that many rows share."""
    for name in names if rows else ():
        field: Any = rows[0]._meta.get_field(name)
        wanted = {getattr(row, field.attname) for row in rows} - {None}
        found = {each.pk: each for each in find(field.related_model, pk__in=wanted)}
        for row in rows:
            field.set_cached_value(row, found.get(getattr(row, field.attname)))


def ids(rows: Iterable[models.Model]) -> RawSQL:
    """For the ORM's `in`, which would spend longer on each of a page's rows than the database does."""
    return RawSQL(", ".join(str(int(row.pk)) for row in rows) or "NULL", [])


def relations(model: type[Row]) -> type[Row]:
    """Decorates a model, so that following one of its foreign keys is a `get`."""
    for field in model._meta.local_fields:
        if field.is_relation:
            setattr(model, field.name, _Relation(field))
    return model


class _Relation(ForwardManyToOneDescriptor):
    def get_object(self, instance: models.Model) -> Any:
        field: Any = self.field
        return get(field.related_model, getattr(instance, field.attname))


def _rows(model: type[Row], defer: tuple[str, ...], statement: str, values: Sequence[Any]) -> list[Row]:
    _, names, converters = _columns(model, defer)
    found = []
    for row in map(list, execute(statement, *values)):
        for index, convert in converters:
            row[index] = convert(row[index])
        found.append(model.from_db("default", names, row))
    return found


def _insert(rows: Sequence[models.Model], ending: str) -> list[tuple[Any, ...]]:
    meta = rows[0]._meta
    fields: list[Any] = [field for field in meta.concrete_fields if field is not meta.auto_field]
    columns, one = ", ".join(f'"{field.column}"' for field in fields), _marks(len(fields))
    db = connections["default"]
    values = [field.get_db_prep_save(field.pre_save(row, True), db) for row in rows for field in fields]
    return execute(f"INSERT INTO {meta.db_table} ({columns}) VALUES {', '.join([one] * len(rows))} {ending}", *values)


def _marks(count: int) -> str:
    return f"({', '.join(['%s'] * count)})"


def _locking(lock: bool, how: str = "") -> str:
    return f" FOR NO KEY UPDATE{how}" if lock and connection.vendor == "postgresql" else ""


def _shape(lookups: dict[str, Any]) -> tuple[tuple[tuple[str, Any], ...], list[Any]]:
    """What decides the statement's text, and the values that go into it. None, true and false are part of the text."""
    shape, values = list[tuple[str, Any]](), list[Any]()
    for name, value in lookups.items():
        if value is None or isinstance(value, bool):
            shape.append((name, value))
        else:
            several = list(value) if name.endswith("__in") else [value]
            shape.append((name, range(len(values), len(values) + len(several))))
            values += several
    return tuple(shape), values


@functools.lru_cache(1000)
def _compiled(
    model: Any, shape: tuple[tuple[str, Any], ...], order: str, limit: int | None, defer: tuple[str, ...] | None
) -> tuple[str, Sequence[int]]:
    """The ORM's statement, with each value's place among the values in its stead. It is empty if no row can match."""
    lookups = dict(shape)
    for name, places in shape:
        if isinstance(places, range):
            if not places:
                return "", ()
            lookups[name] = list(places) if name.endswith("__in") else RawSQL("%s", [places[0]])
    rows = model._base_manager.filter(**lookups)
    rows = rows.order_by().values("pk") if defer is None else rows.defer(*defer)
    statement, marks = (rows.order_by(order) if order else rows)[:limit].query.sql_with_params()
    return statement, [int(each) for each in marks]


def _on_postgresql(db: Any, statement: str, values: Sequence[Any], has_rows: bool) -> list[tuple[Any, ...]]:
    db.close_if_health_check_failed()
    db.ensure_connection()
    if not hasattr(driver := db.connection, "cursor_for"):
        driver.prepared_max = KEPT
        driver.cursor_for = functools.lru_cache(KEPT)(functools.partial(_cursor, driver))
    statement, cursor = driver.cursor_for(statement)
    (db.make_debug_cursor if db.queries_logged else db.make_cursor)(cursor).execute(statement, values)
    return cursor.fetchall() if has_rows else []


def _cursor(driver: Any, statement: str) -> tuple[str, Any]:
    """Django's own cursors put the values into the SQL. psycopg's send them apart, so a statement can be prepared.

    One that is given the very same string again also keeps its converters, which saves a quarter of the time.
    """
    import psycopg

    cursor: Any = psycopg.Cursor(driver)
    times = psycopg.adapters.types["timestamptz"].oid
    cursor.adapters.register_loader(times, psycopg.adapters.get_loader(times, psycopg.pq.Format.TEXT))  # it is in C
    return statement, cursor


def _for_sqlite(value: Any) -> Any:
    if isinstance(value, uuid.UUID):
        return value.hex
    return str(value.astimezone(UTC).replace(tzinfo=None)) if isinstance(value, datetime) else value


def _from_utc(value: Any) -> Any:
    return value.replace(tzinfo=UTC) if isinstance(value, datetime) else value


@functools.cache
def _columns(model: Any, defer: tuple[str, ...]) -> tuple[str, list[str], list[tuple[int, Callable[[Any], Any]]]]:
    fields = [field for field in model._meta.concrete_fields if field.name not in defer]
    converters = list[tuple[int, Callable[[Any], Any]]]()
    for index, field in enumerate(fields):
        kind = field.target_field if field.is_relation else field
        if hasattr(kind, "from_db_value"):
            converters.append((index, functools.partial(kind.from_db_value, expression=None, connection=connection)))
        elif isinstance(kind, models.UUIDField):
            converters.append((index, kind.to_python))
    columns = ", ".join(f'"{field.column}"' for field in fields)
    return columns, [field.attname for field in fields], converters


@functools.cache
def _update(model: Any, names: tuple[str, ...]) -> tuple[str, list[Any]]:
    fields = [model._meta.get_field(name) for name in names]
    changes = ", ".join(f'"{field.column}" = %s' for field in fields)
    return f'UPDATE {model._meta.db_table} SET {changes} WHERE "{model._meta.pk.column}"', fields
