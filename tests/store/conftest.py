from tests.support.postgres import postgres
from tests.support.s3 import s3

__all__ = ["postgres", "s3"]
