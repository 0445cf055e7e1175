import java.nio.file.*;
import java.util.*;
import org.apache.kafka.common.serialization.*;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.state.*;

/**
 * fyke's jobs on Kafka Streams, exactly once and tuned for speed. For the benchmark only.
 *
 * <p>Arguments: job (records, chunks, learn or forward), bootstrap, group, input, output, threads,
 * and a file with an id, a tab and a pattern on each line.
 */
public final class StreamsPeer {
    static final String STORE = "state";

    public static void main(String[] args) throws Exception {
        String job = args[0];
        List<String> rules = Files.readAllLines(Path.of(args[6]));
        StreamsBuilder builder = new StreamsBuilder();
        KStream<byte[], byte[]> input = builder.stream(args[3]);
        if (job.equals("forward")) input = input.repartition();
        ProcessorSupplier<byte[], byte[], byte[], byte[]> work = job.equals("records") || job.equals("chunks")
                ? () -> new Scan(rules, job.equals("chunks"))
                : Learn::new;
        if (job.equals("records")) {
            input.process(work).to(args[4]);
        } else {
            builder.addStateStore(Stores.keyValueStoreBuilder(
                    Stores.inMemoryKeyValueStore(STORE), Serdes.Bytes(), Serdes.ByteArray()).withCachingEnabled());
            input.process(work, STORE).to(args[4]);
        }

        Properties settings = new Properties();
        settings.put("bootstrap.servers", args[1]);
        settings.put("application.id", args[2]);
        settings.put("num.stream.threads", args[5]);
        settings.put("state.dir", "streams-state");
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.ByteArraySerde.class);
        settings.put("default.value.serde", Serdes.ByteArraySerde.class);
        settings.put("statestore.cache.max.bytes", 256 << 20);
        settings.put("max.poll.records", 10_000);
        settings.put("buffered.records.per.partition", 100_000);
        settings.put("batch.size", 262_144);
        settings.put("receive.buffer.bytes", -1);
        new KafkaStreams(builder.build(), settings).start();
        Thread.currentThread().join();
    }
}
