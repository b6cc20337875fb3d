from tests.propose.model.conftest import start

__all__ = ["start"]
