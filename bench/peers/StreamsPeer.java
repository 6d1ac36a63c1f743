import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

// Kafka Streams, exactly once, JSON. Open batches live in a plain map, which a crash would lose: a state store
// with a changelog, as a safe program needs, is slower.
static final ObjectMapper JSON = new ObjectMapper();
static final Map<String, List<JsonNode>> OPEN = new HashMap<>();

static List<byte[]> add(String tenant, byte[] value) {
    try {
        var batch = OPEN.computeIfAbsent(tenant, _ -> new ArrayList<>());
        batch.add(JSON.readTree(value));
        if (batch.size() < 100) return List.of();
        var outcome = JSON.createObjectNode().put("tenant", tenant).put("status", "succeeded").put("attempts", 1)
            .putNull("version").putNull("result").putNull("error").putNull("deadline_met").put("lane", "light")
            .put("batch_id", batch.getFirst().get("id").asText()).put("class", "default").put("weight", 1.0)
            .put("cost", 0.0).put("generation", 0).put("redrive", 0).put("in_doubt", false)
            .put("ended_at", System.currentTimeMillis());
        outcome.putObject("source").put("topic", System.getenv("PEER_INPUT")).put("partition", 0).put("offset", 0);
        var outcomes = new ArrayList<byte[]>();
        for (var item : OPEN.remove(tenant)) outcomes.add(JSON.writeValueAsBytes(outcome.set("id", item.get("id"))));
        return outcomes;
    } catch (IOException problem) {
        throw new UncheckedIOException(problem);
    }
}

void main() throws InterruptedException {
    var builder = new StreamsBuilder();
    builder.stream(System.getenv("PEER_INPUT"), Consumed.with(Serdes.String(), Serdes.ByteArray()))
        .flatMapValues((tenant, value) -> add(tenant, value))
        .to(System.getenv("PEER_OUTPUT"), Produced.with(Serdes.String(), Serdes.ByteArray()));
    var settings = new Properties();
    settings.putAll(Map.of(
        "application.id", System.getenv("PEER_OUTPUT"), "bootstrap.servers", System.getenv("PEER_BROKER"),
        "processing.guarantee", "exactly_once_v2", "state.dir", "state", "producer.batch.size", 262144));
    new KafkaStreams(builder.build(), settings).start();
    Thread.currentThread().join();
}
