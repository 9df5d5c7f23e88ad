// JSON with snake_case keys on the Python side and camelCase keys here.

function renameKeys(value, rename) {
  if (value?.constructor !== Object) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [rename(key), item]));
}

function convertKeysToCamelCase(value) {
  if (Array.isArray(value))
    return typeof value[0] === "object" ? value.map(convertKeysToCamelCase) : value;
  if (value?.constructor !== Object) return value;
  for (const key of Object.keys(value)) value[key] = convertKeysToCamelCase(value[key]);
  return renameKeys(value, (key) => key.replace(/_(.)/g, (_, letter) => letter.toUpperCase()));
}

export const parseJson = (text) => convertKeysToCamelCase(JSON.parse(text));

const convertToSnakeCase = (key) => key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);

export const serializeJson = (value) =>
  JSON.stringify(value, (_, item) => renameKeys(item, convertToSnakeCase));
