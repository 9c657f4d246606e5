UNSTOPPABLE = {"on-demand": "Lambda cannot stop a machine."}
