"""Plays the simulator's scenarios as pods against a real API server.

| Module | Job |
|---|---|
| `play` | Steps through a scenario's instants. |
| `workload` | Does the part of the kubelets and the controllers. |
| `scheduler` | Runs Allotter, and knows when it has nothing left to do. |
| `gateway`, `clock` | Decide what Allotter sees of the API server, and what time it reads. |
| `expectations`, `bounds` | Judge what the API server shows. |
| `objects`, `configuration` | Translate a scenario. |
| `expressible`, `delays` | Name the keys that cannot be translated. |
| `scenario` | Reads the file. |
"""
