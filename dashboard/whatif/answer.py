"""Works out the answer to one run's question."""

import time
from typing import Any

from controllers.actions.outcome import Refused
from controllers.config import Config
from controllers.scheduling.replay.comparison import Progress, compare
from dashboard.core import database
from dashboard.models import WhatIfRun
from dashboard.whatif import periods
from dashboard.whatif.runs import question_of


def answer(number: int, progress: Progress) -> dict[str, Any]:
    """`{result}`, or `{problem}` with a sentence. It writes nothing."""
    try:
        with database.released():
            question = question_of(WhatIfRun.objects.get(pk=number))
            trace, simulated = periods.read_trace(question.period, time.time())
    except Refused as refused:
        return {"problem": str(refused)}
    except database.FAILURES as error:
        return {"problem": database.explain(error)}
    ageing = Config.from_environment().ageing_seconds
    return {"result": {**compare(trace, question.scenario, progress, ageing), "simulated": simulated}}
