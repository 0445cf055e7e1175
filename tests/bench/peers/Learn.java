import java.io.*;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.*;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.*;
import org.msgpack.core.*;
import org.msgpack.core.buffer.ArrayBufferInput;

/**
 * Q-learning with fyke's default rate. A row of the store holds one state's values, then its counts.
 * Its key is the model's name and the state as it was packed. Rows are read from a hash map, which
 * is far quicker than the store's cache, and written through. Policies go out twice a second.
 */
final class Learn implements Processor<byte[], byte[], byte[], byte[]> {
    private static final int ACTIONS = 6;
    private static final double GAMMA = 0.95, OMEGA = 0.6;
    private static final double[] RATES = new double[1 << 16];

    static {
        // As in fyke: exact up to 2,048, then straight lines between 1,024 knots an octave.
        for (int count = 1; count < RATES.length; count++) {
            int step = Math.max(Integer.highestOneBit(count) >> 10, 1), knot = count / step * step;
            double rate = Math.pow(knot, -OMEGA);
            RATES[count] = rate + (count - knot) * (Math.pow(knot + step, -OMEGA) - rate) / step;
        }
    }

    private final ArrayBufferInput input = new ArrayBufferInput(new byte[0]);
    private final MessageUnpacker unpacker = MessagePack.newDefaultUnpacker(input);
    private final Set<Bytes> changed = new HashSet<>();
    private final Map<Bytes, byte[]> table = new HashMap<>();
    private final byte[] name = new byte[64];
    private ProcessorContext<byte[], byte[]> context;
    private KeyValueStore<Bytes, byte[]> store;

    @Override
    public void init(ProcessorContext<byte[], byte[]> context) {
        this.context = context;
        store = context.getStateStore(StreamsPeer.STORE);
        try (KeyValueIterator<Bytes, byte[]> rows = store.all()) {
            rows.forEachRemaining(row -> table.put(row.key, row.value));
        }
        context.schedule(Duration.ofMillis(500), PunctuationType.WALL_CLOCK_TIME, this::publish);
    }

    @Override
    public void process(Record<byte[], byte[]> record) {
        Bytes state = null, next = null;
        int action = 0;
        double reward = 0;
        boolean terminated = false;
        try {
            input.reset(record.value());
            unpacker.reset(input);
            for (int left = unpacker.unpackMapHeader(); left > 0; left--) {
                unpacker.readPayload(name, 0, unpacker.unpackRawStringHeader());
                switch (name[0]) {
                    case 's' -> state = key(record);
                    case 'n' -> next = key(record);
                    case 'a' -> action = unpacker.unpackInt();
                    case 'r' -> reward = unpacker.unpackDouble();
                    default -> terminated = unpacker.unpackBoolean();
                }
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        double target = reward;
        byte[] ahead = terminated ? null : table.get(next);
        if (ahead != null) {
            ByteBuffer values = ByteBuffer.wrap(ahead);
            double best = values.getDouble(0);
            for (int a = 1; a < ACTIONS; a++) best = Math.max(best, values.getDouble(8 * a));
            target += GAMMA * best;
        }
        ByteBuffer row = ByteBuffer.wrap(table.computeIfAbsent(state, unseen -> new byte[16 * ACTIONS]));
        long count = row.getLong(8 * (ACTIONS + action)) + 1;
        double value = row.getDouble(8 * action);
        row.putDouble(8 * action, value + RATES[(int) count] * (target - value));
        row.putLong(8 * (ACTIONS + action), count);
        store.put(state, row.array());
        changed.add(Bytes.wrap(record.key()));
    }

    private Bytes key(Record<byte[], byte[]> record) throws IOException {
        int start = (int) unpacker.getTotalReadBytes(), prefix = record.key().length;
        unpacker.skipValue();
        int size = (int) unpacker.getTotalReadBytes() - start;
        byte[] key = Arrays.copyOf(record.key(), prefix + 1 + size);
        key[prefix] = '#';
        System.arraycopy(record.value(), start, key, prefix + 1, size);
        return Bytes.wrap(key);
    }

    private void publish(long now) {
        for (Bytes model : changed) {
            byte[] first = Arrays.copyOf(model.get(), model.get().length + 1), last = first.clone();
            first[first.length - 1] = '#';
            last[last.length - 1] = '#' + 1;
            try (KeyValueIterator<Bytes, byte[]> rows = store.range(Bytes.wrap(first), Bytes.wrap(last));
                    MessageBufferPacker states = MessagePack.newDefaultBufferPacker();
                    MessageBufferPacker q = MessagePack.newDefaultBufferPacker();
                    MessageBufferPacker out = MessagePack.newDefaultBufferPacker()) {
                int size = 0;
                long updates = 0;
                for (; rows.hasNext(); size++) {
                    var entry = rows.next();
                    ByteBuffer row = ByteBuffer.wrap(entry.value);
                    states.writePayload(entry.key.get(), first.length, entry.key.get().length - first.length);
                    q.packArrayHeader(ACTIONS);
                    for (int a = 0; a < ACTIONS; a++) {
                        q.packDouble(row.getDouble(8 * a));
                        updates += row.getLong(8 * (ACTIONS + a));
                    }
                }
                out.packMapHeader(3).packString("updates").packLong(updates);
                out.packString("states").packArrayHeader(size).writePayload(states.toByteArray());
                out.packString("q").packArrayHeader(size).writePayload(q.toByteArray());
                context.forward(new Record<>(model.get(), out.toByteArray(), now));
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }
        changed.clear();
    }
}
