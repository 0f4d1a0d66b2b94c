// One JSON value per line in, one out: a base64 payload is decoded, and an object is encoded.
const sparkplug = require("sparkplug-payload").get("spBv1.0");
const { Payload } = require("sparkplug-payload/lib/sparkplugPayloadProto").org.eclipse.tahu.protobuf;
const plain = (_, value) => (value && value.toNumber ? value.toNumber() : value);
const DATATYPES = { intValue: 3, longValue: 4, doubleValue: 10, booleanValue: 11, stringValue: 12 };

// The package needs a datatype on every metric. Where there is none, the value's field stands in.
function decode(bytes) {
  const raw = Payload.decode(bytes);
  const typed = raw.metrics.map((metric) => Object.hasOwn(metric, "datatype"));
  for (const metric of raw.metrics) metric.datatype ||= DATATYPES[metric.value];
  const payload = sparkplug.decodePayload(Payload.encode(raw).finish());
  typed.forEach((stated, index) => (payload.metrics[index].typed = stated));
  return payload;
}

require("readline")
  .createInterface({ input: process.stdin })
  .on("line", (line) => {
    const given = JSON.parse(line);
    const result =
      typeof given === "string"
        ? decode(Buffer.from(given, "base64"))
        : Buffer.from(sparkplug.encodePayload(given)).toString("base64");
    console.log(JSON.stringify(result, plain));
  });
