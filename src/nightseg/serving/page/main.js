// Starts the page. The order is the one in which the parts hear of a change.

import { startClip } from "./clip.js";
import { startControls } from "./controls.js";
import { startDownloads } from "./downloads.js";
import { startKeys } from "./keys.js";
import { startLegend } from "./legend.js";
import { startList } from "./list.js";
import { startLoading } from "./loading.js";
import { startNavigation } from "./navigation.js";
import { startPointer } from "./pointer.js";
import { startPolling } from "./polling.js";
import { startRelearning } from "./relearning.js";
import { startSaving } from "./saving.js";
import { startStage } from "./stage.js";
import { startTools } from "./tools.js";
import { startUploads } from "./uploads.js";
import { startViewport } from "./viewport.js";

startPolling();
startNavigation();
startLoading();
startSaving();
startControls();
startList();
startClip();
startStage();
startViewport();
startTools();
startPointer();
startLegend();
startRelearning();
startDownloads();
startUploads();
startKeys();
