// Logs as write.py does, with pino.
const log = require("pino")({ name: "shop.chat", base: {} }, process.stderr);

function readPrice() {
  return new URL("twelve");
}

log.info({ thread: "chat-7f3a21" }, "turn began");
log.warn("payment of ORD-1042 timed out");
try {
  readPrice();
} catch (err) {
  log.error({ err, thread: "chat-7f3a21" }, "turn failed");
}
