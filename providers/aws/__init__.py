UNSTOPPABLE = {"spot": "AWS cannot stop a spot instance."}
