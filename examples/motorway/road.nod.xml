<nodes>
    <node id="west" x="0" y="0"/>
    <node id="merge" x="1100" y="350"/>
    <node id="east" x="2300" y="500"/>
    <node id="ramp" x="950" y="275"/>
</nodes>
