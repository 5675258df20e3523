// Just enough of two formats to send one image as a dataset, and to read one back.

export function tarOf(name, file) {
  const header = new Uint8Array(512);
  const write = (offset, text) => header.set(new TextEncoder().encode(text), offset);
  write(0, name);
  write(124, file.size.toString(8));
  write(148, " ".repeat(8)); // The checksum counts its own field as spaces.
  write(148, `${header.reduce((sum, byte) => sum + byte, 0).toString(8)}\0`);
  return new Blob([header, file, new Uint8Array(1536 - (file.size % 512 || 512))]);
}

/** The service stores a zip's files uncompressed. Their sizes are in the directory at its end. */
export async function pngIn(zip) {
  const view = new DataView(await zip.arrayBuffer());
  const [short, long] = [(at) => view.getUint16(at, true), (at) => view.getUint32(at, true)];
  for (let at = long(zip.size - 6); long(at) === 0x02014b50; at += 46 + short(at + 28) + short(at + 30) + short(at + 32)) {
    if (new TextDecoder().decode(view.buffer.slice(at + 46, at + 46 + short(at + 28))).endsWith(".png")) {
      const local = long(at + 42);
      const start = local + 30 + short(local + 26) + short(local + 28);
      return zip.slice(start, start + long(at + 20), "image/png");
    }
  }
  throw new Error("The evaluation gave no image.");
}
