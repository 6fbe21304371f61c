"""The benchmark kit: runs the agent, and stores, summarises and compares what it measures.

The agent is a small C program (in `agent/`) that does the measuring and prints raw values. A
*family* is one of its benchmarks, such as `fs`, and a *row* is one measurement of a family, such as
`hot_seq_4k`. A *run* measures a row once. A *side* is one system's rows.
"""
