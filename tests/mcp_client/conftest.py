import pytest

from tests.mcp_client.talk import talking


@pytest.fixture
async def talk(home, model, tmp_path):
    async with talking(home, model, tmp_path) as talk:
        yield talk
