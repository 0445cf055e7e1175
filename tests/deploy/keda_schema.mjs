// Prints what is wrong with the KEDA resource on standard input, by KEDA's own schema.
// The schema ignores fields that it does not know, so any that it never read is wrong too.
import { readFileSync } from "node:fs";

const resource = JSON.parse(readFileSync(0, "utf8"));
const file = `ComGithubKedacoreKedaV2ApisKedaV1alpha1${resource.kind}.js`;
const { validate } = await import(`${process.argv[2]}/_schemas/${file}`);

const unread = new Set();
function watched(value, path) {
  if (typeof value !== "object" || value === null) return value;
  const copy = Array.isArray(value) ? [] : {};
  for (const [key, inner] of Object.entries(value)) {
    unread.add(`${path}/${key}`);
    copy[key] = watched(inner, `${path}/${key}`);
  }
  return new Proxy(copy, { get: (_, key) => (unread.delete(`${path}/${String(key)}`), copy[key]) });
}

validate(watched(resource, ""));
const invalid = (validate.errors ?? []).map((error) => error.instancePath);
console.log(JSON.stringify([...new Set([...invalid, ...unread])]));
