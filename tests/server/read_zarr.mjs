// Prints each array of a store as JSON, or the error that reading it gives.
import * as zarr from "zarrita";

const [url, ...names] = process.argv.slice(2);
const found = {};
for (const name of names) {
  try {
    const store = await zarr.withConsolidatedMetadata(new zarr.FetchStore(url));
    const { data } = await zarr.get(await zarr.open(zarr.root(store).resolve(name), { kind: "array" }));
    found[name] = Array.from(data, Number);
  } catch (error) {
    found[name] = String(error);
  }
}
console.log(JSON.stringify(found));
