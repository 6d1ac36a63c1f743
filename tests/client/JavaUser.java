import java.io.File;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.avro.message.BinaryMessageDecoder;
import org.apache.avro.message.BinaryMessageEncoder;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteBufferSerializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Publishes an Avro item for each tenant and prints as many outcomes. Arguments: BROKER NAME SCHEMAS COUNT TENANT... */
public class JavaUser {
    public static void main(String[] arguments) throws Exception {
        var broker = arguments[0];
        var name = arguments[1];
        var item = new Schema.Parser().parse(new File(arguments[2], "item.avsc"));
        var outcome = new Schema.Parser().parse(new File(arguments[2], "outcome.avsc"));
        int awaited = Integer.parseInt(arguments[3]);

        var encoder = new BinaryMessageEncoder<GenericRecord>(GenericData.get(), item);
        Map<String, Object> producing = Map.of("bootstrap.servers", broker);
        try (var producer = new KafkaProducer<>(producing, new StringSerializer(), new ByteBufferSerializer())) {
            for (var tenant : List.of(arguments).subList(4, arguments.length)) {
                var value = new GenericRecordBuilder(item).set("id", "java").set("payload", "[1]").set("weight", 2.5);
                producer.send(new ProducerRecord<>(name + ".items", tenant, encoder.encode(value.build()))).get();
            }
        }

        var decoder = new BinaryMessageDecoder<GenericRecord>(GenericData.get(), outcome);
        Map<String, Object> consuming =
                Map.of("bootstrap.servers", broker, "isolation.level", "read_committed", "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(consuming, new StringDeserializer(), new ByteArrayDeserializer())) {
            consumer.assign(consumer.partitionsFor(name + ".outcomes").stream()
                    .map(partition -> new TopicPartition(partition.topic(), partition.partition()))
                    .toList());
            while (awaited > 0) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    System.out.println(decoder.decode(record.value()));
                    awaited--;
                }
            }
        }
    }
}
