"""What needs no server. tests/services has the rest."""

import subprocess
import sys
import traceback

import pytest

from synaptum import ConfigurationError, PostgresCheckpointer, open_store


@pytest.mark.parametrize(
    ("dsn", "location"),
    [
        ("postgres://app:hunter2@127.0.0.1:5/x?sslmode=require", "app@127.0.0.1:5/x"),
        (" postgresql://app:hunter2%40@[::1]/x\n", "app@[::1]/x"),
        ("postgresql://127.0.0.1/x?password=hunter2&user=a@b", "a%40b@127.0.0.1/x"),
        ("postgresql://127.0.0.1:5,127.0.0.2:6/x", "127.0.0.1:5,127.0.0.2:6/x"),
        ("host=/tmp dbname=x password='hunter2 @'", "%2Ftmp/x"),
    ],
)
def test_a_location_has_no_password_and_names_the_same_store(dsn, location):
    store = PostgresCheckpointer(dsn)
    assert store.location == f"postgresql://{location}"
    assert open_store(store.location).location == store.location
    assert "hunter2" not in repr(store)


@pytest.mark.parametrize(
    "setting",
    [
        "postgresql://app:p@hunter2@127.0.0.1/x",
        "postgresql://app:1/hunter2@127.0.0.1/x",
        "postgresql://app:hunter2%zz@127.0.0.1/x",
        "postgresql://app:hunter2/x",
        "postgresql://app:hunter2\0@127.0.0.1/x",
        "postgresql://127.0.0.1/x?hunter2",
        "postgresql+psycopg://app:hunter2@127.0.0.1/x",
        "postgresql:/app:hunter2@127.0.0.1/x",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_a_bad_address_is_refused_without_being_repeated(setting):
    with pytest.raises(ConfigurationError, match="postgresql://user:password@") as caught:
        open_store(setting)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("lease", [0, "10", float("nan"), float("inf")])
def test_a_lease_must_be_a_sensible_time(lease):
    with pytest.raises(ConfigurationError, match="lease is"):
        PostgresCheckpointer("postgresql://127.0.0.1/x", lease=lease)


@pytest.mark.parametrize(
    ("package", "use", "extra"),
    [
        ("psycopg", "synaptum.open_store('postgresql://127.0.0.1/x')", "postgres"),
        ("temporalio", "import synaptum.integrations.temporal", "temporal"),
    ],
)
def test_a_missing_extra_says_what_to_install(package, use, extra):
    program = f"import sys; sys.modules[{package!r}] = None; import synaptum; {use}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert f"[{extra}]" in done.stderr.splitlines()[-1]
