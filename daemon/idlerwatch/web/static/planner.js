// The planner's list comes whole from the server. This script only handles its buttons.

import { $, guardDownloads } from "./page.js";

$("print").onclick = () => print();
guardDownloads();
