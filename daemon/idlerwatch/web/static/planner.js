// The planner's list comes whole from the server. This only works its buttons.

import { $, guardDownloads } from "./page.js";

$("print").onclick = () => print();
guardDownloads();
