# Say what the scene graph asks for, in words like the references'. It needs data with graphs.
coverage: {fn: rlcap.rewards.graph.GraphCoverage, weight: 2.0, labels: true}
structure: {fn: rlcap.rewards.graph.GraphCoverage, weight: 6.0, labels: false}
cider: {fn: rlcap.rewards.cider.CiderD, weight: 1.0}
