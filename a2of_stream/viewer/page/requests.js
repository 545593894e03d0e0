// What the page asks of the viewer.

export async function ask(path, query = {}, options = {}) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, options);
  if (!response.ok) throw new Error(response.statusText);
  return response;
}

export const askForJson = async (...request) => (await ask(...request)).json();

// Its `parts` hold each pane's facts and decoded picture. `points` holds the events, as two u16 each.
export async function askForMoment(path, query, signal) {
  const bytes = new Uint8Array(await (await ask(path, query, { signal })).arrayBuffer());
  let start = bytes.indexOf(10) + 1;
  const moment = JSON.parse(new TextDecoder().decode(bytes.subarray(0, start)));
  const decoding = Object.entries(moment.parts).map(async ([name, part]) => {
    const data = bytes.slice(start, (start += part.size));
    if (name === "points") part.words = new Uint16Array(data.buffer);
    else part.picture = await createImageBitmap(new Blob([data])).catch(() => null);
  });
  await Promise.all(decoding);
  return moment;
}
