from skyfare.agent.node import main

main()
