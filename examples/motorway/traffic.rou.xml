<routes>
    <vType id="car" speedDev="0.12"/>
    <vType id="lorry" vClass="truck" maxSpeed="22"/>
    <flow id="car" type="car" from="before" to="after" end="420" period="exp(0.65)" departLane="best" departSpeed="max"/>
    <flow id="lorry" type="lorry" from="before" to="after" end="420" period="exp(0.1)" departSpeed="max"/>
    <flow id="ramp" type="car" from="onramp" to="after" end="420" period="exp(0.25)" departSpeed="max"/>
</routes>
