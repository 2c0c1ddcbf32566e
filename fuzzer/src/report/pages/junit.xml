<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="squall">
{%- for target in targets %}
{%- set failures = target.findings | selectattr("fails") | list | length %}
  <testsuite name="{{ target.name }}" tests="{{ 1 + target.findings | length + target.fixed | length }}" failures="{{ failures }}" errors="0" skipped="{{ target.findings | length - failures }}" time="{{ target.seconds | round(3) }}">
    <testcase classname="{{ target.name }}" name="runs" time="{{ target.seconds | round(3) }}"/>
{%- for finding in target.findings %}
    <testcase classname="{{ target.name }}" name="{{ finding.id }} {{ finding.headline }}">
      {% if finding.fails %}<failure type="{{ finding.kind }}" message="{{ finding.headline }}">{{ finding.details }}</failure>{% else %}<skipped message="{{ finding.kind }}, {{ finding.state }}"/>{% endif %}
    </testcase>
{%- endfor %}
{%- for finding in target.fixed %}
    <testcase classname="{{ target.name }}" name="{{ finding.id }} {{ finding.headline }}"/>
{%- endfor %}
  </testsuite>
{%- endfor %}
</testsuites>
