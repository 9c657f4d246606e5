"""The billing export in BigQuery. Rows are only appended, so an invoice month is read whole whenever it has grown."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from google.api_core.exceptions import Forbidden
from google.cloud import bigquery

from providers.base import Connection
from providers.bills import Delivery, Files, location
from providers.errors import BadCredentials, Throttled
from providers.gcp import auth
from providers.gcp.errors import translated

COLUMNS = (
    "billing_account_id", "service", "sku", "usage_start_time", "usage_end_time", "labels", "resource", "cost",
    "currency", "credits", "invoice", "cost_type",
)  # fmt: skip
RETRY = bigquery.DEFAULT_RETRY.with_timeout(30)


def deliveries(connection: Connection, since: date) -> list[Delivery]:
    with _client(connection) as (client, table):
        months = _query(
            client,
            f"SELECT invoice.month, MAX(export_time), COUNT(*) FROM `{table}` WHERE invoice.month >= @since GROUP BY 1",
            since=f"{since:%Y%m}",
        )
        return [
            Delivery(f"{month[:4]}-{month[4:]}", f"{rows}@{last}", partial(_download, connection, month, last, rows))
            for month, last, rows in months
        ]


@contextmanager
def _client(connection: Connection) -> Iterator[tuple[bigquery.Client, str]]:
    table = location(connection)[0]
    options = {"api_endpoint": auth.base_url(connection, "bigquery")}
    with (
        translated(),
        bigquery.Client(auth.project(connection), auth.credentials(connection), client_options=options) as client,
    ):
        try:
            yield client, table
        except Forbidden as error:
            if "Access Denied" not in error.message:
                raise
            fix = "Grant BigQuery Job User on the project and BigQuery Data Viewer on the dataset."
            raise BadCredentials(f"GCP refused to read {table}. {fix}") from None


def _query(client: bigquery.Client, sql: str, **values: str | datetime) -> Any:
    parameters = [
        bigquery.ScalarQueryParameter(name, "STRING" if isinstance(value, str) else "TIMESTAMP", value)
        for name, value in values.items()
    ]
    config = bigquery.QueryJobConfig(query_parameters=parameters)
    return client.query_and_wait(sql, job_config=config, api_timeout=60, wait_timeout=600, retry=RETRY, job_retry=None)


def _download(connection: Connection, month: str, last: datetime, rows: int, folder: Path) -> Files:
    path = folder / "rows"
    with _client(connection) as (client, table):
        described = client.get_table(table, retry=RETRY, timeout=60)
        columns = ", ".join(field.name for field in described.schema if field.name in COLUMNS)
        sql = f"SELECT TO_JSON_STRING(STRUCT({columns})) FROM `{table}`"
        sql += " WHERE invoice.month = @month AND export_time <= @last"
        queries = [partial(_query, client, sql, month=month, last=last)]
        if described.time_partitioning and not described.time_partitioning.field:
            # BigQuery charges by the bytes read, so first try without the partitions of earlier months.
            first = datetime(int(month[:4]), int(month[4:]), 1, tzinfo=UTC) - timedelta(days=7)
            recent = f"{sql} AND _PARTITIONTIME >= @first"
            queries.insert(0, partial(_query, client, recent, month=month, last=last, first=first))
        for query in queries:
            if (found := query()).total_rows == rows:
                with gzip.open(path, "wt", compresslevel=1, encoding="utf-8") as file:
                    file.writelines(row[0] + "\n" for row in found)
                return [(f"{table} {month}", path)]
    raise Throttled("The billing export grew while it was being read. The next fetch takes the new rows.")
