"""The memory that the second pass works in, and the meaning of the numbers in it.

A stream is worked on one step at a time. The step sees a window of text: the history that the
stream kept, and then new bytes. Every position is an index into `Pass.text`, where the window
lies, and may be below the window for something whose text is gone.
"""

from fyke.matching.kernels.blocks import Block, Column8, Column32, Column64, Rows, Text

NONE = -(1 << 62)
"""No position or line. It is below all real ones."""

# Instructions. Each leads to `next`, and those with a choice prefer that to `other`.
CHAR = 0  # one character of the set at `table` and `ranges`
STAR = 1  # as many of them as possible
SPLIT = 2
ANCHOR = 3  # `other` is an Anchor
PEEK = 4  # lookaround of one character; `other` holds BEHIND and NEGATED
SAVE = 5  # the position, to register `other`. Register 0 is the match's start
MATCH = 6
# The rest are only in programs that are confirmed on a whole line.
ENTER = 7  # lookaround or an atomic group, of the kind in `table`; `other` is what follows it
LEAVE = 8
BACK = 9  # one character to the left
SAME = 10  # the text between registers `other` and `other + 1`; `table` is 1 to fold case
IF = 11  # to `next` if register `table` is set, else to `other`
MOVED = 12  # to `next` if register `table` is not the position, else to `other`

BEHIND, NEGATED, ATOMIC = 1, 2, 4
NO, YES, DECODE = range(3)
"""What a set's table of 256 says about a character that starts with a byte."""

# Ways to run a program.
FIRST = 0  # the leftmost-first matches that are not empty and do not overlap
ALL = 1  # every end, with its earliest start
ANY = 2  # one match, even an empty one
EXACT = 3  # the preferred way to match one given span, for its captures

# How a task finds things.
DIRECT = 0  # each end of its trigger is a finding
SEARCH = 1  # its program runs near those ends, and goes on from chunk to chunk
CONFIRM = 2  # its program runs on each whole line that has such an end
TEST = 3  # its program is part of another task's filter

END, SPAN, LINE, MASK = range(4)
"""What a task makes of a match: an event with its end, its text or its line, or a hidden span."""

ON_LINE, ON_MATCH, ON_VALUE = range(3)

OPENING = 8
STACK_FRAMES = 1 << 21
MEMO_WORDS = 1 << 20
MAX_WAITING = 1 << 14
"""The most findings that wait in one stream. Past that, they go out as at the history's limit."""
FIRST_COPY = 1 << 10
"""A chunk's first bytes are joined to a copy of the history. The rest is read where it lies."""

NEEDS_PROGRAM, NEEDS_QUEUE, NEEDS_EVENTS, NEEDS_CAPTURES, NEEDS_OUT, NEEDS_ARENA = range(6)


class Shortage(Exception):
    """A step lacks what `Pass.need` names. It has changed nothing, and can be run again."""


class Damaged(Exception):
    """A stored stream cannot be read."""


class Instruction(Block):
    op: int
    next: int
    other: int
    table: int
    ranges: int
    """Where `Pass.ranges` has the count of the set's ranges beyond ASCII, and then their edges."""
    bit: int
    """Its bit in a row of the memo, or -1."""
    idle: int
    """Whether a thread that waits here has read nothing but the pattern's optional start."""
    doomed: int
    """`Pass.epoch` plus a position at which a thread here has already been followed in vain."""


class Thread(Block):
    """A match in progress, which waits for more text."""

    pc: int
    start: int


class Span(Block):
    start: int
    end: int


class Frame(Block):
    """A choice left to try: `pc` at each position from `at` down to `low`.

    A `pc` of `RESTORE` puts `at` back in register `low`. One of `BARRIER - pc` marks where the
    `ENTER` at that `pc` began, and `low` is the barrier before it.
    """

    pc: int
    at: int
    low: int


RESTORE, BARRIER = -1, -2


class Test(Block):
    """One pattern of a filter. A filter drops a finding if all its tests pass."""

    task: int
    target: int
    expected: int
    last: int


class Task(Block):
    """One job for one rule, and from `active` on, its state in the stream at hand."""

    rule: int
    fingerprint: int
    kind: int
    mode: int
    makes: int
    across_lines: int
    """Whether only matches that go on past a line end count."""
    secret: int
    shows: int
    """Whether its events have text."""
    lag: int
    """How far before a trigger's end the byte lies that it is about: 1, or 0 if it can be empty."""
    reach: int
    """The most bytes from a match's start to its trigger's end."""
    back: int
    """How far before its trigger's line a match can start."""
    first_test: int
    test_count: int
    needs_line: int
    value: int
    """The register pair of the value, 0 for the first capture with text, -1 if none is needed."""
    entropy: int
    """In millionths of a bit."""
    named: int
    """Register pairs 1 to `named` are the captures that events carry."""
    pairs: int

    size: int
    """The program's length, or 0 while it is not compiled."""
    first: int
    """Where the program starts in `Pass.code`, and its threads in `Pass.threads`."""
    entry: int
    opening: int
    """Two tables by byte. Bit n of the first tells whether it can be the nth after the pattern's
    optional start, and the second whether it can be part of that."""
    first_byte: int
    """The only byte that the pattern proper can begin with, or -1."""
    anchored: int
    """Whether only a run's first position can start a match, as the run holds one line."""
    registers: int
    width: int
    """The words in a row of the memo."""
    linear: int
    """Whether the memo alone bounds the time, so that no budget is needed."""

    active: int
    at: int
    """Every start before this has been tried, and the threads wait here."""
    until: int
    """Every start up to this must be tried."""
    thread_count: int
    best_start: int
    best_end: int
    """A match that stands unless a thread finds a preferred one. In mode ALL, the last end."""
    line: int
    """The number of the last line taken up."""
    reported: int
    """The number of the last line reported."""
    quiet: int
    """A trigger's end before this brings nothing new."""
    doubted: int
    """The end of the block that holds the best match."""
    gave_up: int
    """That end, if the threads from it were dropped at the history's limit."""
    known_start: int
    known_end: int
    known: int
    """A test's last span and verdict; or the span that a mask's task last hid."""


class Candidate(Block):
    """A finding that has yet to pass its filters, or waits for its line's end or for a secret's."""

    task: int
    start: int
    end: int
    line: int
    flags: int


class Event(Block):
    span: int
    rule: int
    end: int
    start: int
    line: int
    flags: int
    text_start: int
    text_size: int
    capture_first: int


class Capture(Block):
    start: int
    size: int
    secret: int


class Slot(Block):
    """A stream between steps. What it holds is `size` bytes of the arena, in the saved format."""

    offset: int
    start: int
    size: int
    room: int


class Pass(Block):
    # What the rules fix.
    utf8: int
    history: int
    tasks: Rows[Task]
    tests: Rows[Test]
    owners: Column32
    """Two for each trigger: the tasks that it wakes, or -1."""
    maskers: Column32
    masker_key: int
    far_reaching: Column32
    """The searches whose matches can start more than the history before their trigger's end."""
    by_fingerprint: Column32
    lookback: int
    """How much text a stream keeps at least."""
    keeps_last_line: int
    masks_lines: int
    """Whether some secret is known only once its line is whole."""

    # Programs, added as they are first needed.
    code: Rows[Instruction]
    threads: Rows[Thread]
    tables: Column8
    ranges: Column32

    # One run of a program.
    stack: Rows[Frame]
    memo: Column64
    registers: Column64
    ended: Text
    found: Rows[Span]
    suspended: Rows[Thread]
    suspended_count: int
    tickets: Column64
    """An instruction has a suspended thread if its ticket is the run's."""
    ticket: int
    byte_counts: Column64

    # One step.
    text: Text
    scratch: Text
    epoch: int
    origin: int
    floor: int
    end: int
    whole: int
    """The window's end, less an unfinished character."""
    clipped: int
    """Whether the line at the floor began before it."""
    blind: int
    """Whether the last line is hidden to its end, as no one can tell what it holds."""
    closing: int
    sealed: int
    open_line: int
    line_start: int
    line_end: int
    line_next: int
    counted_at: int
    counted: int
    active: Column32
    active_count: int
    queue: Rows[Candidate]
    queued: int
    hidden: Text
    """From the floor on, 1 for each byte of a secret. Only `hidden_size` of them are valid."""
    hidden_size: int
    shown_start: int
    shown_end: int
    shown_at: int
    """The last text that was written for an event, which the next may share."""
    cursor: int
    cursor_end: int

    # One call.
    slots: Rows[Slot]
    arena: Text
    arena_used: int
    span: int
    consumed: int
    hit: int
    events: Rows[Event]
    event_count: int
    disordered: int
    captures: Rows[Capture]
    capture_count: int
    out: Text
    out_size: int
    kept_events: int
    kept_captures: int
    kept_out: int
    """The three counts at the end of the last whole step."""
    need: int
    needed: int


open_pass = Pass.opener()
