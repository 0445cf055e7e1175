"""Compiles or loads every kernel of a learner, for a program that cannot wait for that later."""

import numpy as np

from fyke.learning import create
from fyke.learning.options import Options
from fyke.learning.planners import Planner
from fyke.learning.transitions import HAS_MASK, Transitions


def warm_up(options: Options) -> None:
    """Take a small learner with these options through learning, planning and a restore."""
    learner, twin = create(options), create(options)
    states, zeros = np.arange(40), np.zeros(40, np.int64)
    reward = np.full(40, options.reward_range[0] if options.reward_range else 0.0, float)
    batch = Transitions(states, zeros, reward, states, np.zeros(40, np.uint8), id=states)
    masks = np.ones((40, options.action_count), np.bool_)
    if options.dimensions:
        vectors = np.ones((40, options.dimensions))
        batch = batch._replace(vector=vectors, next_vector=vectors)
    for some in batch, batch._replace(model=zeros + 1, flags=batch.flags + HAS_MASK, mask=masks):
        prefix = b"%d#" % len(some.model)
        number, _ = learner.add_model(prefix), twin.add_model(prefix)
        learner.learn(some)
        for records in learner.save():
            twin.restore(np.full(len(records.offset), number), records)
    twin.restored()
    if isinstance(twin, Planner):
        for _ in twin.leap():
            pass
    learner.policy()
