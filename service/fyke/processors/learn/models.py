"""The models that are at home on one partition: which names get one, and how they are restored."""

from collections import Counter

import numpy as np

from fyke.core.errors import StateError
from fyke.core.records import Records, select
from fyke.learning.options import Options
from fyke.processors.base import Layout
from fyke.processors.learn import stored
from fyke.processors.learn.family import Family
from fyke.processors.learn.forward import groups
from fyke.processors.learn.homes import home
from fyke.processors.learn.publish import Publication
from fyke.processors.learn.routes import REFUSED, Routes
from fyke.settings.learn import LearnSettings, name_problem


def refusal(settings: LearnSettings, name: bytes | None) -> str | None:
    """Say why the settings give a key no model, if that is so."""
    if problem := name_problem(name):
        return problem
    assert name is not None
    if settings.table_for(name.decode()) is None:
        return f"unknown model {name.decode()!r}: no [learn.model] table has or fits this name"
    return None


def why_refused(settings: LearnSettings, name: bytes | None) -> tuple[str, str]:
    """Return the kind and the reason for a key that `Models.admit` refuses."""
    if reason := refusal(settings, name):
        return "model", reason
    assert name is not None
    return "limit", (
        f"the glob {settings.table_for(name.decode())!r} has made its "
        f"{settings.max_models} models on this partition: raise learn.max_models"
    )


class Models:
    """Makes each model when its name first comes up, in the family that its options call for."""

    def __init__(
        self, settings: LearnSettings, layout: Layout, counts: Counter[tuple[str, str]]
    ) -> None:
        self.families: list[Family] = []
        self.by_name: dict[bytes, tuple[int, Publication]] = {}
        self.routes = Routes(self.admit)
        """To a family's index and a model's number."""
        self._settings, self._counts = settings, counts
        self._outputs = layout.partitions[settings.output]
        self._family_of: dict[Options, int] = {}
        self._made_by: Counter[str] = Counter()
        self._restoring: Routes | None = Routes(self.admit)
        self._stored: dict[bytes, bytes] = {}

    def admit(self, name: bytes) -> tuple[int, int]:
        """Return a model's family and number, or REFUSED for both."""
        if name not in self.by_name:
            table = None if name_problem(name) else self._settings.table_for(name.decode())
            if table is None:
                return REFUSED, REFUSED
            if self._made_by[table] >= self._settings.max_models and not self._restoring:
                return REFUSED, REFUSED
            self._made_by[table] += 1
            options = self._settings.model[table]
            if options not in self._family_of:
                self._family_of[options] = len(self.families)
                self.families.append(Family(options, self._settings, self._counts))
            index = self._family_of[options]
            self.by_name[name] = index, self.families[index].add(name, home(name, self._outputs))
        index, model = self.by_name[name]
        return index, model.number

    def restore_models(self, records: Records) -> None:
        """Take stored records whose keys start with MODEL."""
        stored.keep_last(self._stored, records)

    def restore_learners(self, records: Records) -> None:
        """Take stored records whose keys start with LEARNER."""
        assert self._restoring is not None
        sizes = records.data[records.key_start + (records.key_size > 1)].astype(np.int64)
        if (sizes + 2 > records.key_size).any():
            raise StateError("a key in the state topic of the transitions is damaged")
        routed = self._restoring.look_up(records.data, records.key_start + 2, sizes)
        for index, which in groups(routed.target):
            self.families[index].learner.restore(routed.number[which], select(records, which))

    def restored(self) -> list[bytes]:
        """Check the settings against what was stored. Return the models that were forgotten.

        A stored model that the settings no longer name is left as it is.
        """
        forgotten = []
        for name, value in self._stored.items():
            record = stored.read_model(name, value)
            if self.admit(name)[0] == REFUSED:
                continue
            index, model = self.by_name[name]
            family = self.families[index]
            misfit = record.fingerprint and family.options.misfit(record.fingerprint)
            if misfit:
                raise StateError(
                    f"the settings of the model {name.decode()!r} no longer fit what it has "
                    f"learned: {misfit}. Put the setting back, give the model a new name, or stop "
                    f"the workers and forget it with: fyke reset CONFIG --forget {name.decode()}"
                )
            model.version = record.version
            if record.partition < self._outputs:
                model.partition, model.page_count = record.partition, record.pages
            if record.forgotten:
                forgotten.append(name)
                family.rewrite(model)
        self._restoring, self._stored = None, {}
        for family in self.families:
            family.restored()
        return forgotten
