from tests.billing.conftest import books  # noqa: F401
from tests.cast import cast, market  # noqa: F401
from tests.lab import lab  # noqa: F401
from tests.notifications.receiver import hook  # noqa: F401
