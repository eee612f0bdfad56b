"""Tries several cleanings of one dataset at once, each in a fork, and keeps the best.

    pip install ./python pandas
    python examples/cleanings.py

The data is loaded once. Every fork starts with it in memory, and may ruin its own copy.
"""

import asyncio

from redoubt import AsyncSandbox

# Two weeks of hourly temperatures, from a sensor that drops readings and at times reports -999.
LOAD = """
import numpy as np, pandas as pd

rng, hours = np.random.default_rng(0), np.arange(14 * 24)
truth = pd.Series(15 + 8 * np.sin(hours * np.pi / 12))
df = pd.DataFrame({"celsius": truth + rng.normal(0, 0.3, len(hours))})
df[rng.random(len(hours)) < 0.15] = np.nan
df[rng.random(len(hours)) < 0.03] = -999
"""

IDEAS = {
    "fill with the mean": "df.fillna(df.mean(), inplace=True)",
    "repeat the last reading": "df.replace(-999, np.nan, inplace=True); df.ffill(inplace=True)",
    "interpolate": "df.replace(-999, np.nan, inplace=True); df.interpolate(inplace=True)",
    "a slip of the pen": "del df['celsius']; df['Celsius'].dropna()",
}

SCORE = """
df.to_csv("clean.csv")
error = float((df["celsius"] - truth).abs().mean())
"""


async def attempt(fork: AsyncSandbox, idea: str) -> float:
    """Returns by how many degrees the cleaned readings are off, on average."""
    py = fork.python()
    cell = await py.run(IDEAS[idea] + SCORE)
    return float(await py.get("error") if cell.ok else "inf")


async def main() -> None:
    async with AsyncSandbox() as sb:
        await sb.python().run(LOAD, check=True)

        forks = {idea: await sb.fork() for idea in IDEAS}
        scores = await asyncio.gather(*(attempt(fork, idea) for idea, fork in forks.items()))
        ranking = sorted(zip(scores, IDEAS))
        for error, idea in ranking:
            print(f"{error:6.2f}  {idea}")

        # Nothing has changed here so far. Take the winner's files, and its DataFrame.
        before = await sb.checkpoint()
        best = forks[ranking[0][1]]
        await sb.merge(best)
        await sb.python().set(df=await best.python().get("df"))
        print(await sb.diff(before))

        for fork in forks.values():
            await fork.close()


if __name__ == "__main__":
    asyncio.run(main())
