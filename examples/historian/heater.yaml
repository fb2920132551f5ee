source: historian.csv
time: Timestamp
observation: [TT101, FT202, Price]
action:
  valve: [Valve]
  source: Source
reward: costs.py:euros
limits:
  Valve: [0, 100]
bad_rows: cut
