"""The two files of `fyke evaluate`: a policy's wire records, and a whole log as columns."""

from typing import Any

import msgspec
import numpy as np

from fyke.agent.records import PolicyError, policy_from
from fyke.cli._logs import ahead, open_log, problem_of
from fyke.core.keys import KeyTable
from fyke.core.records import NULL, Floats, Ints, Records
from fyke.learning import transitions
from fyke.learning.evaluation import number_states
from fyke.learning.options import Options
from fyke.learning.policy import Policy
from fyke.learning.transitions import Transitions
from fyke.processors.learn.decode import Decoder
from fyke.processors.scan.sources import open_source
from fyke.shipping.logs import LogError


def read_policy(name: str, model: str | None) -> tuple[str, Policy]:
    """Return a model's name and the last version of its policy in a file."""
    pages: dict[str, dict[Any, Any]] = {}
    versions: dict[str, list[dict[str, Any]]] = {}
    with open_source(name) as file:
        for number, line in enumerate(file, 1):
            if not (text := line.decode("utf-8-sig", "replace").strip()):
                continue
            try:
                record = msgspec.json.decode(text, type=dict)
                own = pages.setdefault(record["model"], {})
                if "pages" in record:
                    versions[record["model"]] = [record, *(own.values() if record["pages"] else ())]
                else:
                    own[record["states"][0]] = record  # A page never loses its first state.
            except (ValueError, LookupError, TypeError, RecursionError):
                raise PolicyError(f"{name}: line {number} is not a record of a policy") from None
    if model is None and len(versions) == 1:
        model = next(iter(versions))
    if model not in versions:
        held = ", ".join(map(str, versions)) or "none"
        raise PolicyError(f"choose with --model among the policies in {name}: {held:.200}")
    return str(model), policy_from(versions[model])


def read_log(name: str, model: str, options: Options) -> tuple[Transitions, Floats, Ints]:
    """Return a model's transitions, each id once, with their probabilities and episodes."""
    wanted, buffers, columns, size = KeyTable(), [np.empty(0, np.uint8)], [np.empty((5, 0), int)], 0
    wanted.add(model.encode())
    with open_log(name, options) as reader:
        for records, episode, episode_size, _, _ in ahead(reader):
            named = wanted.find_spans(records.data, records.key_start, records.key_size) == 0
            episode = np.where(episode_size >= 0, episode + size, episode)
            spans = records.value_start + size, records.value_size, records.offset
            columns.append(
                np.stack([*spans, episode, episode_size])[:, named | (records.key_size == NULL)]
            )
            buffers.append(records.data)
            size += len(records.data)
        start, sizes, offset, episode, episode_size = np.ascontiguousarray(np.hstack(columns))
        records = Records(np.concatenate(buffers), start, sizes, start, sizes, offset, offset)
        del buffers, columns
        batch, probability, problems = Decoder(options).read(records)
        for i in np.flatnonzero(problems)[:1]:
            reason = problem_of(reader, records, int(i), problems[i], options)
            raise LogError(f"{reader.where(offset[i])}: {reason}")
    episodes = number_states(batch.data, episode, episode_size)
    if not len(batch.id):
        return batch, probability, episodes
    kept = batch.id_size == transitions.ABSENT
    kept[np.unique(number_states(batch.data, batch.id, batch.id_size), return_index=True)[1]] = True
    which = np.flatnonzero(kept)
    return transitions.select(batch, which), probability[which], episodes[which]
