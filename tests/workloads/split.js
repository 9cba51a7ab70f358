// Spends 50 : 30 : 20 of its time under three callers, in calls of under a millisecond. Usage: split.js SECONDS
let sink = 1;

function spin(count) {
  for (let index = 0; index < count; index++) sink = (Math.imul(sink, 31) + index) & 0xffffff;
}

function half() {
  spin(scale * 5);
}

function third() {
  spin(scale * 3);
}

const fifth = () => {
  spin(scale * 2);
};

function split() {
  // Samples fall into step with rounds of one length.
  scale = (usual * (0.5 + Math.random())) | 0;
  half();
  third();
  fifth();
}

const usual = process.execArgv.length ? 1000 : 20000;
let scale = usual;
console.log("ready");
const end = process.cpuUsage().user + 1e6 * Number(process.argv[2]);
while (process.cpuUsage().user < end) for (let round = 0; round < 10; round++) split();
