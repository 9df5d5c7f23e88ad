// The data source of this page.

import { fileSource } from "#file_source";
import { run } from "#run";
import { serverSource } from "#server_source";

export const source = run.server ? serverSource : fileSource;
