from tests.billing.conftest import books  # noqa: F401
from tests.cast import cast, market  # noqa: F401
from tests.doors import as_member  # noqa: F401
from tests.jobs.runs.routing.conftest import world  # noqa: F401
from tests.owned.lab import lab  # noqa: F401
