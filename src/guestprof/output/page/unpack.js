// Decodes the page's data, which packing.py has written, into one object.
async function unpackData(text) {
  const characters = atob(text), packed = new Uint8Array(characters.length);
  for (let at = 0; at < packed.length; at++) packed[at] = characters.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const buffer = await new Response(stream).arrayBuffer(), end = buffer.byteLength - 4;
  const size = new DataView(buffer).getUint32(end, true);
  const { values, arrays } = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, end - size, size)));
  for (const [name, [kind, offset, length]] of Object.entries(arrays)) {
    values[name] = new globalThis[kind](buffer, offset, length);
  }
  return values;
}
