<edges>
    <edge id="before" from="west" to="merge" numLanes="2" speed="27.8" priority="2" shape="0,0 400,90 800,260 1100,350"/>
    <edge id="after" from="merge" to="east" numLanes="3" speed="27.8" priority="2" shape="1100,350 1600,450 2300,500"/>
    <edge id="onramp" from="ramp" to="merge" numLanes="1" speed="19.4" priority="1"/>
</edges>
