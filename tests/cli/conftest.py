import pytest

pytest.register_assert_rewrite("programs")


@pytest.fixture(scope="session", autouse=True)
def _require_build():
    from cli_programs import PROBE, SHARDWISE

    for program in (SHARDWISE, PROBE):
        if not program.exists():
            pytest.fail(f"{program} is missing: build the tests, or set SHARDWISE_BUILD_DIR")
