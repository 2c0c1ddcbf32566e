var tides = [{port: "Oban", height: 3.9}, {port: "Wick", height: 2.75}];
function describe(tide) { return tide.port.toUpperCase() + " " + tide.height.toFixed(1); }
try {
    for (var i = 0; i < tides.length; i++) print(describe(tides[i]).replace(/[AEIOU]+/g, "_"));
} catch (error) {
    print(JSON.stringify(error));
}
