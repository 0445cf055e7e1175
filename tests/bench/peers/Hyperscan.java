import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import java.lang.foreign.*;
import java.lang.invoke.*;
import java.util.Arrays;
import java.util.List;

/** The system's Hyperscan through the foreign-function API. One instance serves one thread. */
final class Hyperscan {
    private static final Linker LINKER = Linker.nativeLinker();
    private static final SymbolLookup LIBRARY = SymbolLookup.libraryLookup("libhs.so.5", Arena.global());
    private static final int MULTILINE = 4, BLOCK_MODE = 1, STREAM_MODE = 2, BUFFER = 2 << 20;

    // Pointers cross as longs, which is the cheapest form.
    private static final MethodHandle COMPILE = function("hs_compile_multi", "LLLIILLL");
    private static final MethodHandle SCRATCH = function("hs_alloc_scratch", "LL");
    private static final MethodHandle SCAN = function("hs_scan", "LLIILLL");
    private static final MethodHandle OPEN = function("hs_open_stream", "LIL");
    private static final MethodHandle FEED = function("hs_scan_stream", "LLIILLL");
    private static final MethodHandle RESET = function("hs_reset_stream", "LILLL");
    private static final MethodHandle COMPRESS = function("hs_compress_stream", "LLLL");
    private static final MethodHandle EXPAND = function("hs_reset_and_expand_stream", "LLLLLL");

    private final Arena arena = Arena.ofAuto();
    private final MemorySegment text = arena.allocate(BUFFER), state = arena.allocate(BUFFER);
    private final MemorySegment cell = arena.allocate(JAVA_LONG), callback;
    private final long database, scratch, stream;

    int count;
    int[] rules = new int[64];
    long[] ends = new long[64];

    Hyperscan(List<String> patterns, boolean streaming) throws Throwable {
        int size = patterns.size();
        try (Arena call = Arena.ofConfined()) {
            MemorySegment texts = call.allocate(ADDRESS, size);
            MemorySegment flags = call.allocate(JAVA_INT, size), ids = call.allocate(JAVA_INT, size);
            for (int i = 0; i < size; i++) {
                texts.setAtIndex(ADDRESS, i, call.allocateFrom(patterns.get(i)));
                flags.setAtIndex(JAVA_INT, i, MULTILINE);
                ids.setAtIndex(JAVA_INT, i, i);
            }
            check((int) COMPILE.invokeExact(texts.address(), flags.address(), ids.address(), size,
                    streaming ? STREAM_MODE : BLOCK_MODE, 0L, cell.address(), state.address()));
        }
        database = taken();
        check((int) SCRATCH.invokeExact(database, cell.address()));
        scratch = taken();
        if (streaming) check((int) OPEN.invokeExact(database, 0, cell.address()));
        stream = taken();
        FunctionDescriptor shape = descriptor("ILLIL");
        MethodHandle target = MethodHandles.lookup().bind(this, "found", shape.toMethodType());
        callback = LINKER.upcallStub(target, shape, Arena.global());
    }

    /** Finds the ends in a whole text. */
    void scan(byte[] value) throws Throwable {
        load(value);
        check((int) SCAN.invokeExact(database, text.address(), value.length, 0, scratch, callback.address(), 0L));
    }

    /** Finds the ends in a stream's next chunk, and returns the stream's new state. */
    byte[] feed(byte[] saved, byte[] value) throws Throwable {
        load(value);
        if (saved == null) {
            check((int) RESET.invokeExact(stream, 0, 0L, 0L, 0L));
        } else {
            MemorySegment.copy(saved, 0, state, JAVA_BYTE, 0, saved.length);
            check((int) EXPAND.invokeExact(stream, state.address(), (long) saved.length, 0L, 0L, 0L));
        }
        check((int) FEED.invokeExact(stream, text.address(), value.length, 0, scratch, callback.address(), 0L));
        check((int) COMPRESS.invokeExact(stream, state.address(), (long) BUFFER, cell.address()));
        return state.asSlice(0, taken()).toArray(JAVA_BYTE);
    }

    private void load(byte[] value) {
        count = 0;
        MemorySegment.copy(value, 0, text, JAVA_BYTE, 0, value.length);
    }

    private int found(int rule, long start, long end, int flags, long context) {
        if (count == rules.length) {
            rules = Arrays.copyOf(rules, 2 * count);
            ends = Arrays.copyOf(ends, 2 * count);
        }
        rules[count] = rule;
        ends[count++] = end;
        return 0;
    }

    private long taken() {
        long value = cell.get(JAVA_LONG, 0);
        cell.set(JAVA_LONG, 0, 0);
        return value;
    }

    private static void check(int status) {
        if (status != 0) throw new IllegalStateException("Hyperscan returned " + status);
    }

    private static FunctionDescriptor descriptor(String arguments) {
        return FunctionDescriptor.of(JAVA_INT,
                arguments.chars().mapToObj(c -> c == 'L' ? JAVA_LONG : JAVA_INT).toArray(MemoryLayout[]::new));
    }

    private static MethodHandle function(String name, String arguments) {
        return LINKER.downcallHandle(LIBRARY.find(name).orElseThrow(), descriptor(arguments));
    }
}
