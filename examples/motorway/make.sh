#!/usr/bin/env bash
# Makes trace.xml.gz: five minutes of a curved 2.4 km motorway with an on-ramp.
# Needs SUMO: pip install eclipse-sumo
set -euo pipefail
cd "$(dirname "$0")"
netconvert --node-files road.nod.xml --edge-files road.edg.xml --output-file road.net.xml \
    --xml-validation never
# Recording starts once the road is full.
sumo --net-file road.net.xml --route-files traffic.rou.xml --seed 1 --end 421 --no-step-log \
    --xml-validation never --precision 1 --device.fcd.begin 120 --device.fcd.period 2 \
    --fcd-output trace.xml.gz --fcd-output.attributes x,y,speed
rm road.net.xml
