source: historian.csv
observation: [level]
action: {valve: [valve], mode: mode}
reward: level
