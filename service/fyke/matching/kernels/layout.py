"""All the memory that the kernels work in, and the meaning of the numbers in it."""

from fyke.matching.kernels.blocks import Block, Column8, Column16, Column32, Column64, Rows, Text

# A node's code is `argument << 4 | kind`. Only CHAR takes text; its argument is a label, which is
# the number of a set of characters. The four kinds of lookaround have a label too.
CHAR, BEHIND, NOT_BEHIND, AHEAD, NOT_AHEAD = range(5)
TEXT_START, TEXT_END, LINE_START, LINE_END, WORD_BOUNDARY, NOT_WORD_BOUNDARY = range(5, 11)
START, ACCEPT, JUNCTION, SPLIT, JUMP = range(11, 16)

INVALID = 0x110000
NOTHING = -1
"""The character before a text's first."""

# What follows a piece of text, in the place of a character.
END = -1
PAUSE = -2  # the chunk is over, and anything may come next
PAUSE_WIDE = -3  # the same, but the next character is known to lie beyond ASCII
CUT = -4  # the chunk goes on in the next piece, which will report the ends at the cut

# A DFA has a column for each byte, and column `255 - ending` for each ending. Column 255 is a copy:
# of the true one for that byte, or of the one for END while the byte only separates whole texts.
END_COLUMN, TRUE_255, COLUMNS = 255 - END, 260, 261

QUAD = 4
"""The lanes write down one state in so many."""
LOST = 1 << 15
"""The state that a transition has until it is built. States up to it are loud."""
FIRST = LOST + 1
"""The state at a text's start."""
WAITING = LOST + 2
"""A state for lanes alone, which lasts until the line ends."""

NONE, SOME, ALL = range(3)
"""How much of the characters beyond ASCII a label holds."""

OUTSIDE, HEAD, TAIL = range(3)
"""Who runs a node for a group: nobody, the DFA or the bit-parallel engine."""

NO_FILTER, PROBES, NIBBLES, GRAMS, WINDOWS = range(5)

SEPARATOR = 0xFF
"""Follows each whole text on the stage. UTF-8 never holds it."""

LANES = 8
STRIDE, OVERLAP = 4112, 96  # a stride of 4,096 would put all the lanes on the same cache sets
SHORT_STRIDE, SHORT_OVERLAP = 272, 32
TILE = LANES * STRIDE + OVERLAP
BLOCK = 2 * TILE
"""The most text that is gathered at once."""


class Automaton(Block):
    """The rules as a graph. Nothing changes it, so threads share it.

    Each rule is a run of nodes from START to ACCEPT, `size` nodes in all. Nodes that are always
    live together are merged into the first of them, so every START is node 0. Node `size + n` is
    node `n` for its own rule alone, for where merging across rules will not do.
    """

    size: int
    utf8: int
    code: Column32
    follow_start: Column32
    follow: Column32
    rule_start: Column32
    rule_of: Column32
    merged: Column32
    next_member: Column32
    """Chains the nodes merged into one, from that one, and ends with 0."""
    members: Column32
    own: Column32
    """What stands for a node in its own rule alone: the merged node if no other rule shares it."""

    label_bits: Column64
    """Four words for each label: its characters below 256."""
    label_start: Column32
    label_edges: Column32
    """The rising characters at which each label begins and stops holding."""
    label_wide: Column8

    classes: int
    byte_class: Column8
    class_byte: Column8
    next_in_class: Column8
    """Chains the bytes of each class in a ring."""
    context: Column8
    """The lowest character that looks the same to every assertion that follows it."""
    wide_context: int
    """Whether assertions tell preceding characters beyond ASCII apart."""


class Work(Block):
    """Room for one step of the automaton."""

    automaton: Automaton
    ticket: int
    marks: Column64
    """A node is in the set at hand if its mark is the ticket."""
    stack: Column32
    found: Column32
    accepted: Column32
    accepted_count: int
    events: Column32
    visits: int
    """How many edges the steps have tried."""


class Cache(Block):
    """The states of a lazy DFA. See `dfa`."""

    table: Column16
    stride: int
    origin: int
    """Added to a state, its place in each column."""
    lowest: int
    highest: int
    most_states: int
    note_of: Column32
    """The place of each state's note."""
    actions: Column32
    """For each state: 0 for no event, `rule << 2 | 2` for one end just before its byte, else -1."""
    notes: Column32
    notes_used: int
    notes_limit: int
    buckets: Column32
    misses: int
    clears: int
    effort: int
    """How many edges were tried to build states."""
    prepared: int
    """Whether a lane that is lost can find its way back."""
    sealed: int
    """Whether column 255 stands for END."""
    pair_class: Text
    """The class of each two bytes: first with byte 255 as itself, then as END."""
    pairs: int
    quad_table: Column16
    quad_stride: int
    """If not 0, the lanes take four bytes at a step."""
    quad_origin: int


class Word(Block):
    """Sixty-four nodes of one rule in the bit-parallel engine. All but the last two are masks."""

    live: int
    final: int
    resting: int
    """The loops that few bytes disturb, such as `.*` before a literal."""
    leaving: int
    """The top node, if it leads on to the next word."""
    unit: int
    table: int


class Unit(Block):
    """One rule's words. Those from `low` to `high` may be live, as of text position `at`."""

    rule: int
    first: int
    last: int
    gap: int
    """How many of its first nodes lead nowhere unless a telling byte comes within as many."""
    run: int
    """Or for how many bytes its first node leads nowhere if one does."""
    low: int
    high: int
    at: int
    listed: int


class Move(Block):
    """What one class of bytes does to one word. All are masks of its nodes."""

    enter: int
    """Those that take such a byte, and follow the node before them."""
    stay: int
    """Those that take it, and follow themselves."""
    slow: int
    """Those that need more than that: they are final, near or far."""
    holds: int
    """Those that take it."""
    near: int
    """Those with another edge, inside the word, to one that takes it."""
    far: int
    """Those with any other edge that could matter before it."""


class Bits(Block):
    """The tails of a group's rules. See `bits`."""

    rooted: int
    """Whether the rules run here from their starts, with no DFA in front."""
    bit_of: Column32
    node_of: Column32
    alike: Column64
    """For each bit, those of its word that have the same far edges."""
    word_rows: Rows[Word]
    moves: Rows[Move]
    units: Rows[Unit]
    waking: Column8
    """For each unit, tables of nibbles for the three bytes that could disturb its rest."""
    telling: Column8
    """And tables for the bytes that end its gap or its run."""
    active: Column32
    active_count: int
    module: int
    tables: Column64
    steps: int
    triggers: int


class Filter(Block):
    """A search for the literals that a group's matches must hold. See `search`."""

    kind: int
    probes: Column8
    """For one literal, two places in it and their bytes. For a few, tables of nibbles."""
    gram_mask: int
    stride: int
    seen: Column8
    wide_mask: int
    """Has each byte's top bit set if any byte beyond ASCII is a hit too."""
    reach: int
    """How far before a hit a match may start, passing only bytes that are `leading`."""
    leading: Column8
    searched_from: int
    found: int
    sure: int
    """Whether the last search stopped at a hit."""
    candidates: int
    hits: int


class Group(Block):
    """Some of the rules, and the engines that run them in a pass of their own."""

    role: Column8
    cache: Cache
    bits: Bits
    filter: Filter
    lanes: int
    guess: int
    """The state that the lanes start in, and return to when lost: `idle` or WAITING."""
    idle: int
    doubts: int
    """How often the last tile's trace was still wrong after a line's end."""
    line_state: int
    """The true state after the last such line."""
    waiting_tiles: int
    walked_before: int
    walked: int
    left_bounds: Column32
    """For each piece with a row, where the nodes that it left live start and stop in `left`."""


class Row(Block):
    """A stream between two chunks. All zeros is a fresh one."""

    offset: int
    look: int
    """See `pack_look`."""
    start: int
    count: int
    piece: int
    """Its latest piece in the block at hand, if that piece names this row too."""


class Store(Block):
    """Streams, with their live nodes in one arena. Row 0 carries a whole text over blocks."""

    table: Rows[Row]
    nodes: Column32
    used: int


class Piece(Block):
    """A span, or a part of one, in the block at hand."""

    span: int
    at: int
    stop: int
    base: int
    """The stream's offset at text position 0."""
    previous: int
    ending: int
    resumed: int
    """The pause whose ends were already reported at this piece's start, or 0."""
    row: int
    """The row that this piece continues or leaves behind, or -1."""
    link: int
    """Where its live nodes come from: an earlier piece, FROM_ROW or FRESH."""
    next_offset: int
    next_look: int
    rank: int
    """While ends are sorted: added to an offset, its place among all those of the block."""


FROM_ROW, FRESH = -1, -2


class Spans(Block):
    """What to scan. With no `slots`, every span is a whole text."""

    starts: Column64
    sizes: Column64
    slots: Column64


class Scanner(Block):
    """One thread's engines, the block of text at hand and the ends found so far."""

    automaton: Automaton
    work: Work
    groups: Column64
    staging: int
    """Whether some group runs lanes, which need short pieces side by side."""
    unordered: int
    """Whether ends can be found out of order, or twice."""

    one: Spans
    """The spans of a call that has a single chunk."""
    span: int
    consumed: int
    block_limit: int
    pieces: Rows[Piece]
    piece_count: int
    row_count: int
    """How many of the pieces have a row."""
    sealed: int
    """Whether the block is whole texts on the stage, and SEPARATOR stands only after each."""
    source: Text
    ahead: int
    """Added to a text position, the place in the source that is worth fetching early."""
    stage: Text
    text: Text
    text_stop: int
    """Where the block's text stops, or 0 if its pieces lie scattered."""

    trace: Column32
    loud: Column32
    """The places in the trace of the states that are loud, then one beyond any tile."""
    next_loud: int
    trace_start: int
    tile_stop: int
    trusted_stop: int

    ends: Column64
    """Two words for each end: `rule << rule_shift | span`, then the offset."""
    end_count: int
    budget: int
    rule_shift: int
    spare: Column64
    """Room to sort a block's ends, which also bounds how many it may have."""
    tally: Column32
    left: Column32
    left_count: int
    muted: Column64

    sample: Text
    sampled: int
    scanned: int
    fuel: int
    """Nanoseconds of estimated work until the planner should look again."""
    spent: int


class Names(Block):
    """The hashes by which saved streams name rules: by rule, and sorted."""

    of_rule: Column64
    ordered: Column64
    ordered_rule: Column32
    first_twin: Column8
    """Whether no earlier rule has the same hash."""


open_work, open_group, open_spans = Work.opener(), Group.opener(), Spans.opener()
open_scanner, open_store, open_names = Scanner.opener(), Store.opener(), Names.opener()
