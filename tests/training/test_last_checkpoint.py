"""When a gang has last saved, which is what a maintenance waits for."""

from controllers.training.reports import ProgressReport, ReportStore


class Gang:
    def __init__(self):
        self._store = ReportStore()

    def says(self, rank, now, began=None, took=10, step=0, writing=False):
        saved = {"checkpoint_age_seconds": now - began, "checkpoint_seconds": took} if began else {}
        report = ProgressReport(rank, 2, rank, 0, checkpointing=writing, checkpoint_step=step, **saved)
        self._store.take("team/train", "uid", 1, [report], now)
        return self.last()

    def last(self, epoch=1):
        return self._store.of("team/train", "uid", epoch).last_checkpoint()


def test_a_checkpoint_is_finished_only_when_its_slowest_rank_has_written_its_part():
    gang = Gang()
    assert gang.says(1, 105, writing=True) == (None, None)
    assert gang.says(0, 111, began=100, step=5) == (None, None)
    assert gang.says(1, 191, began=100, took=90, step=5) == (190, None)

    assert gang.says(0, 1011, began=1000, step=50) == (190, None)
    assert gang.says(1, 1012, began=100, took=90, step=5, writing=True) == (190, None)
    assert gang.says(1, 1091, began=1000, took=90, step=50) == (1090, 900)


def test_one_rank_may_save_for_all_and_a_late_report_is_no_new_checkpoint():
    gang = Gang()
    gang.says(1, 100)
    gang.says(0, 111, began=100)
    assert gang.says(0, 711, began=700) == (710, 600)
    assert gang.says(0, 715, began=702) == (712, 600)
    assert gang.last(epoch=2) == (None, None)
