-- Builds, indexes and groups a table of 100,000 rows.
create table t(a integer primary key, b text, c real);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 100000)
insert into t select i, printf('%08x-%d', i * 2654435761 % 4294967296, i % 97), i * 0.37 from n;
create index by_b on t(b);
select count(*), sum(c), max(b) from t;
select substr(b, 1, 2) as k, count(*) from t group by k order by 2 desc, 1 limit 3;
