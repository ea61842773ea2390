"""USING SAMPLE and TABLESAMPLE: by the row, and the same every time for one seed."""

from typing import NamedTuple

import numpy as np
from sqlglot import exp

from tsf.chunk_encoder.records import Ints
from tsf.query.expressions import Expressions
from tsf.query.mistakes import mistake
from tsf.query.parsing import span_of
from tsf.query.terms import percentage, whole_number


class Sample(NamedTuple):
    rows: int | None
    percent: float
    seed: int
    is_exact: bool = False
    """Whether just that percentage is taken, rather than each row with that chance."""

    @classmethod
    def of(cls, node: exp.Expr, expressions: Expressions) -> "Sample":
        given = {name: node.args.get(name) for name in ("size", "percent", "seed")}
        size, percent, seed = (x and expressions.term(x) for x in given.values())
        number = whole_number(seed, "A seed") if seed else 0
        if size:
            return cls(whole_number(size, "A sample's size"), 0, number)
        if not percent:
            raise mistake("A sample is some ROWS, or some PERCENT.", span_of(node))
        is_exact = node.text("method").upper() == "RESERVOIR"
        return cls(None, percentage(percent, "A sample"), number, is_exact)

    def among(self, count: int) -> Ints:
        """NumPy keeps a bit generator's raw output the same in every version."""
        draws = np.random.PCG64(self.seed).random_raw(count)
        if self.rows is None and not self.is_exact:
            return np.flatnonzero(draws >> 11 < self.percent / 100 * 2**53)
        rows = int(self.percent * count / 100) if self.rows is None else self.rows
        return np.sort(draws.argpartition(rows)[:rows]) if rows < count else np.arange(count)

    def written(self) -> exp.TableSample:
        seed, number = exp.Literal.number(self.seed % 2**31), exp.Literal.number
        if self.rows is None:
            method = exp.var("RESERVOIR" if self.is_exact else "BERNOULLI")
            return exp.TableSample(method=method, percent=number(self.percent), seed=seed)
        return exp.TableSample(method=exp.var("RESERVOIR"), size=number(self.rows), seed=seed)
