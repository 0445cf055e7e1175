import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.msgpack.core.*;

/** Writes fyke's match record for each end that Hyperscan finds. */
final class Scan implements Processor<byte[], byte[], byte[], byte[]> {
    private static final ThreadLocal<Hyperscan> ENGINE = new ThreadLocal<>();
    private static final byte[] RULE = utf8("rule"), STREAM = utf8("stream"), END = utf8("end"),
            TOPIC = utf8("topic"), PARTITION = utf8("partition"), OFFSET = utf8("offset"),
            TIMESTAMP = utf8("timestamp");

    private final MessageBufferPacker packer = MessagePack.newDefaultBufferPacker();
    private final List<String> patterns;
    private final byte[][] ids;
    private final boolean streaming;
    private ProcessorContext<byte[], byte[]> context;
    private KeyValueStore<Bytes, byte[]> store;
    private Hyperscan engine;
    private byte[] topic;

    Scan(List<String> rules, boolean streaming) {
        this.patterns = rules.stream().map(line -> line.split("\t", 2)[1]).toList();
        this.ids = rules.stream().map(line -> utf8(line.split("\t", 2)[0])).toArray(byte[][]::new);
        this.streaming = streaming;
    }

    @Override
    public void init(ProcessorContext<byte[], byte[]> context) {
        this.context = context;
        if (streaming) store = context.getStateStore(StreamsPeer.STORE);
        try {
            if (ENGINE.get() == null) ENGINE.set(new Hyperscan(patterns, streaming));
        } catch (Throwable error) {
            throw new IllegalStateException(error);
        }
        engine = ENGINE.get();
    }

    @Override
    public void process(Record<byte[], byte[]> record) {
        try {
            if (streaming) {
                Bytes key = Bytes.wrap(record.key());
                store.put(key, engine.feed(store.get(key), record.value()));
            } else {
                engine.scan(record.value());
            }
            for (int i = 0; i < engine.count; i++) report(record, engine.rules[i], engine.ends[i]);
        } catch (Throwable error) {
            throw new IllegalStateException(error);
        }
    }

    private void report(Record<byte[], byte[]> record, int rule, long end) throws Exception {
        RecordMetadata source = context.recordMetadata().orElseThrow();
        if (topic == null) topic = utf8(source.topic());
        packer.clear();
        packer.packMapHeader(7);
        text(RULE);
        text(ids[rule]);
        text(STREAM);
        text(record.key());
        text(END).packLong(end);
        text(TOPIC);
        text(topic);
        text(PARTITION).packInt(source.partition());
        text(OFFSET).packLong(source.offset());
        text(TIMESTAMP).packLong(record.timestamp());
        context.forward(record.withValue(packer.toByteArray()));
    }

    private MessagePacker text(byte[] text) throws Exception {
        return text == null ? packer.packNil() : packer.packRawStringHeader(text.length).writePayload(text);
    }

    static byte[] utf8(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }
}
